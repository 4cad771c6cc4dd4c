"""The warm host for a user's Python program. It is run by path, under the user's own interpreter."""
