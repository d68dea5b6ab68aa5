"""The trained model and its file format."""

# Released pickles name it here.
from .model import Model as Model
