"""From a source to the floats, class codes and weights that one rank trains on."""
