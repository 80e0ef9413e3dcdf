# The Hugging Face Hub and its inference APIs.
#
# Sources:
#   huggingface/huggingface_hub: src/huggingface_hub/utils/_http.py, hf_api.py
#   huggingface/datasets issues 6257 and 7777, and pull request 7708
#   huggingface/dataset-viewer issue 2206
# Not checked against a source: the inference phrases, and "another commit operation".
# Nor were the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: Hugging Face rate limits, racing commits and models that are still loading.
deadline: 2m # commits and inference have no timeout

hosts: [huggingface.co, '*.huggingface.co', hf.co, '*.hf.co', '*.endpoints.huggingface.cloud']
env:
  - {name: HF_ENDPOINT}
  - {name: HF_INFERENCE_ENDPOINT}

recognize:
  - {request: {headers: {User-Agent: '.*hf_hub/.*'}}, scope: request}

rules:
  - name: huggingface-quota-spent
    action: pass
    response:
      status: [402, 403, 429]
      message:
        - hourly quota
        - daily quota
        - per day
        - retry this action in*hour
        - monthly included credits
        - free usage limit
        - reset hourly
        - storage limit

  # huggingface_hub gives a download 10 s to start, and then waits out a rate limit by itself.
  - name: huggingface-download
    deadline: 8s
    request: {method: [GET, HEAD], path: '/resolve(-cache)?/'}
    response: {status: [408, 429, 500, 502-504]}
    delay: &reset {header: RateLimit, regex: 'r=0;\s*t=(\d+)'}

  - name: huggingface-rate-limit
    safe_to_resend: true
    response: {status: 429}
    delay: *reset

  - name: huggingface-busy
    safe_to_resend: true
    response:
      status: 409
      message: [another conflicting operation is in progress, another commit operation is in progress]

  # Two commits raced. If the caller named a parent, it must look again.
  - name: huggingface-branch-moved
    safe_to_resend: true
    deadline: 30s
    request:
      method: POST
      path: '/commit/'
      not: {body: '"parentCommit"\s*:\s*"'}
    response: {status: 412, message: a commit has happened since}

  - name: huggingface-model-loading
    safe_to_resend: true
    response:
      status: [500, 503]
      message: [is currently loading, model is overloaded, model too busy]

  # A commit can land in spite of a 500.
  - name: huggingface-server-error
    deadline: 30s
    response: {status: 500}

routes:
  - name: huggingface-post-read
    request:
      method: POST
      path:
        - '^/api/(models|datasets|spaces)/([^/]+/){1,2}(paths-info|preupload)/'
        - '^/api/validate-yaml$'
        - '/info/lfs/objects/(batch|verify)$'
        - '/git-upload-pack$'
        - '^(/hf-inference)?/(models|pipeline)/'
        - '/v1/(chat/completions|completions|embeddings)$'
    idempotent: true

  # A repository's settings.
  - name: huggingface-replacing-put
    request:
      method: PUT
      path: '^/api/.+/settings$'
    idempotent_methods: true

  - name: huggingface-delete
    request: {method: DELETE, path: '^/api/'}
    idempotent_methods: true
