"""Times torchstan beside its peers. Run ``python -m bench --help`` in the source directory."""
