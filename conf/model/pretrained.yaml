# A pretrained backbone and a head, for images and text. See docs/pretrained.md.
name: pretrained
_target_: nnfit.networks.pretrained.Pretrained
backbone: null  # a timm model or a Hugging Face text encoder, by name or as a folder
finetune: null  # how many of its last layers learn: 0 for none, or all
backbone_rate: null  # its learning rate, over the head's
width: null  # units of each hidden layer of the head, which by default is linear
depth: null
dropout: null
