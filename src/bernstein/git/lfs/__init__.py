"""Git LFS, which commits a small pointer in place of a file and keeps the content in a store of its own.

Only `remotes/lfs_upload.py` runs the program git-lfs. As a filter, that program downloads from whichever server a
tree's `.lfsconfig` names, and a sandbox may not have it. Everything else uses `offline_filter`.
"""
