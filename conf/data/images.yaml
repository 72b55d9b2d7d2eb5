name: images
_target_: nnfit.data.images.source.ImageSource
size: null  # the side of the square that images are resized to
augment: true
