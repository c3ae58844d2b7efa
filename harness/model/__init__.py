"""Building a network, its weights, and the device that it runs on."""
