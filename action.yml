name: abide
description: Retry the HTTP calls of every later step, or of one command, and summarize them
branding:
  icon: refresh-cw
  color: green

inputs:
  args:
    description: Flags for `abide start`, or for `abide run`. Quotes group words, and nothing is expanded.
    default: ""
  run:
    description: A bash script to run behind abide in this step. Later steps are then left alone.
    default: ""
  rerun:
    description: If a transient failure ends that script, keep running it again for this long, such as 30m.
    default: ""
  version:
    description: >-
      The release to download, such as v0.2.0. By default it is the tag that the action is used at.
      At any other ref, cargo builds the action's own sources.
    default: ""
  binary:
    description: The path of an abide that is already on the runner, to use instead of installing one.
    default: ""
  start:
    description: With `false`, abide is only put on the PATH.
    default: "true"

# Only a JavaScript action can have a step at the end of the job. The work is in the shell scripts beside these two.
runs:
  using: node24
  main: action/main.mjs
  post: action/post.mjs
