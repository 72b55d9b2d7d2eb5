# Leave one out.
name: loo
