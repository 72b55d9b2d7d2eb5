"""Images and texts as a pretrained backbone takes them, or as the features that it gives."""
