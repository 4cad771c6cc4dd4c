"""The tensor side of training: forward and backward passes over prefix trees."""
