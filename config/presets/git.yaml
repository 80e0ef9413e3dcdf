# Git over HTTP, and Git LFS, on any server.
#
# A fetch is a GET and then POSTs that only read. A push (git-receive-pack) is resent only if it was refused.
#
# Sources:
#   git/git: Documentation/gitprotocol-http.adoc
#   git-lfs/git-lfs: docs/api/batch.md
description: Git fetches and LFS lookups, which are POSTs that only read.
deadline: 1m # git sets no timeout

recognize:
  - request: {path: '/(info/refs|git-upload-pack|info/lfs/objects/batch)$'}

rules:
  # A damaged repository reads the same, hence the deadline.
  - name: git-server-error
    deadline: 4s
    response: {status: 500}

routes:
  - name: git-read
    request: {method: POST, path: '/(git-upload-pack|info/lfs/objects/batch)$'}
    idempotent: true
