"""The linear start: a softmax model of text, vectors and categories, which the trees go on from."""
