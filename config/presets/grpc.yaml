# Any gRPC service.
#
# UNAVAILABLE does not prove that a call did not run, and every call is a POST. So a call is resent
# only if its method's name says that it reads. A call that was refused unread is resent in any case.
# `grpc-retry-pushback-ms` and `grpc-timeout` are honoured with or without this preset.
#
# Sources:
#   grpc/proposal: A6-client-retries.md
#   grpc/grpc: doc/statuscodes.md
#   aip-dev/google.aip.dev: aip/general/0131.md, 0132.md, 0194.md, 0231.md
description: gRPC calls that only read, when the server is unavailable.
deadline: 25s # a call's own grpc-timeout shortens it

rules:
  - name: grpc-unavailable
    request: &reads
      method: POST
      headers: {content-type: 'application/grpc([+;].*)?'}
      path: '/(Batch)?(Get|List|Search|Describe|Lookup)([A-Z]\w*)?$|^/grpc\.health\.v1\.Health/Check$'
      # GetOrCreate and GetAndSet write.
      not: {path: '/\w*[a-z](Or|And)[A-Z]\w*$'}
    response: {grpc_status: UNAVAILABLE}

routes:
  - name: grpc-read
    request: *reads
    idempotent: true
