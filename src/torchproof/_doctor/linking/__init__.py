"""A model of the dynamic loader: which file each name leads to, and which symbols bind."""
