"""One file for each regularizer. Every tensor has a leading axis of K members."""
