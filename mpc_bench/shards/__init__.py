"""A dataset on disk: a manifest and HDF5 shards. No other package knows HDF5."""

DEFAULT_DATA = "data/modelnet-mpc"
