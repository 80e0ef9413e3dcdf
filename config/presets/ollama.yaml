# Ollama.
#
# An error is {"error": TEXT}. Most 500s are permanent, such as a model that does not fit in memory, so
# only those named here are retried. An error inside a stream is out of reach.
#
# Sources:
#   ollama/ollama: server/routes.go, server/sched.go, llm/
# Not checked against a source: ollama-quota-spent.
# Nor were the signs in `recognize`, and which PUTs and DELETEs may be repeated.
description: Ollama with a full queue, or a model runner that is starting or has stopped.
deadline: 5m # the clients set no timeout, and a large model takes minutes to load
error_members: {error: '{{message}}'}

hosts: ollama.com
env:
  - {name: OLLAMA_HOST, scheme: http}

recognize:
  # Many applications have an /api/chat, so the path is no sign.
  - {request: {headers: {User-Agent: 'ollama[/-].*'}}, scope: request}
  - response: {message: [maximum pending requests exceeded, llama runner, model runner has unexpectedly stopped, llm server loading model]}

readiness:
  passes: 1
  probes:
    - path: /api/version

rules:
  - name: ollama-quota-spent
    action: pass
    response: {status: [402, 429], message: usage limit}

  - name: ollama-queue-full
    safe_to_resend: true
    response: {status: 503, message: maximum pending requests exceeded}

  - name: ollama-runner-starting
    deadline: 1m
    response:
      status: 500
      message: [unexpected server status, llm server loading model, no slots available]

  # The next request starts a new runner. If the input is what stops it, that one stops too.
  - name: ollama-runner-stopped
    max_attempts: 3
    response:
      status: 500
      message:
        - model runner has unexpectedly stopped
        - timed out waiting for llama
        - '127.0.0.1:*: EOF'
        - connection refused
        - connection reset
        - forcibly closed
        - i/o timeout
        - TLS handshake timeout

routes:
  # The server keeps nothing of these. A pull goes on from what it has, and a blob is named by its digest.
  - name: ollama-post-read
    request:
      method: POST
      path:
        - '/api/(generate|chat|embed|embeddings|show|pull|blobs/[^/]+)$'
        - '/v1/(chat/completions|completions|embeddings|messages|responses)$'
    idempotent: true

  - name: ollama-delete
    request: {method: DELETE, path: '/api/delete$'}
    idempotent_methods: true
