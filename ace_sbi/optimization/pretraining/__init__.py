"""How the network that ships with the package is trained."""
