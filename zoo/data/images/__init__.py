"""Images, from image files and from arrays of pixels."""
