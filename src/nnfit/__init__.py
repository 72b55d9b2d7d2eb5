"""nnfit"""
