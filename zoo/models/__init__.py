"""From a network, the zoo's or a user's, to the model that is saved: input layers, the network, an output layer."""
