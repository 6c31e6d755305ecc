"""Where bytes come from: a disk, an object store, a download or the hub."""
