name: multitask
