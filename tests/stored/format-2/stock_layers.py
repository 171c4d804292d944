import keras


def build_network(outputs):
    layers = [keras.layers.Flatten(), keras.layers.Dense(4, activation="relu"), keras.layers.Dense(outputs)]
    network = keras.Sequential(layers)
    network.compile("sgd", "mse")
    return network
