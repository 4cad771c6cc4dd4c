"""The parts for the `revise` slot, which change an update's episodes before anything is learned from them."""
