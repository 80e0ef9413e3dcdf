# Jenkins.
#
# A build can be started by a GET, and a second one is a second build. Jenkins has no quotas.
#
# Sources:
#   jenkinsci/jenkins, under core/src/main/: java/hudson/util/HudsonIsLoading.java,
#     HudsonIsRestarting.java, and their pages in resources/hudson/util/
# Not checked against a source: the signs in `recognize`.
description: Jenkins while it starts or restarts, without starting a build twice.
deadline: 3m # a restart with many plugins takes minutes

env:
  - {name: JENKINS_URL}

recognize:
  - response: {headers: {X-Jenkins: '.+'}}
  - response: {status: 503, body: 'Jenkins is (getting ready to work|restarting)|<title>(Res|S)tarting Jenkins'}
  # A trigger must be known before it is sent, since it can be a GET.
  - request: {path: '/job/[^/]+/(build|buildWithParameters|polling)/?$'}

# Every page is a 503 until it is up. With single sign-on, this one redirects.
readiness:
  passes: 1
  probes:
    - path: /login
      expect: {status: [200, 3xx, 401, 403]}

rules:
  # This page stands in for the whole application, so nothing was queued.
  - name: jenkins-starting
    safe_to_resend: true
    response:
      status: 503
      body: 'Jenkins is (getting ready to work|restarting)|<title>(Res|S)tarting Jenkins'

routes:
  - name: jenkins-post-read
    request:
      method: POST
      path:
        - '/logText/progressive(Text|Html)$'
        - '/pipeline-model-converter/(validate|validateJenkinsfile|toJson)$'
    idempotent: true

  # The `not` is a job that is named `build`.
  - name: jenkins-trigger
    request:
      path: '/(build|buildWithParameters|polling|notifyCommit|generic-webhook-trigger/invoke)(/api/\w+)?/?$'
      not: {path: '^(/jenkins)?(/(job|view)/[^/]+)+(/api/\w+)?/?$'}
    idempotent: false
