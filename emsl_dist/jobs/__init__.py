"""Commands that run on the cluster and outlive the client that submitted them."""
