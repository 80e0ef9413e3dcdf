"""Real clients, each with a job to do at the stand-in registry.

In every text, URL is the registry and CA_FILE the file of its CA.
"""

from dataclasses import dataclass, field

from standins.registry import GREETING


@dataclass
class Client:
    # A shell script, and a text that it prints if it works.
    script: str
    prints: str = GREETING
    # How a user of this tool would name a private CA: a variable, or a line in a file.
    trust_variable: str | None = None
    trust_file: tuple[str, str] | None = None
    files: dict[str, str] = field(default_factory=dict)
    # "system" comes from PATH, and "slow" from slow-clients.txt.
    source: str = "suite"


def python(code: str) -> str:
    return f'python -c "{code}"'


JAVA_STORE = "-Djavax.net.ssl.trustStore=CA_STORE -Djavax.net.ssl.trustStorePassword=s3cret"
JAVA_FILES = {
    "Modern.java": """
        import java.net.URI;
        import java.net.http.*;
        class Modern {
            public static void main(String[] args) throws Exception {
                var request = HttpRequest.newBuilder(URI.create(args[0])).build();
                var text = HttpResponse.BodyHandlers.ofString();
                System.out.println(HttpClient.newHttpClient().send(request, text).body());
            }
        }
    """,
    "Classic.java": """
        class Classic {
            public static void main(String[] args) throws Exception {
                java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
            }
        }
    """,
}
POM = """
    <project>
      <modelVersion>4.0.0</modelVersion>
      <parent>
        <groupId>com.example</groupId><artifactId>greeting</artifactId><version>1.2.3</version>
        <relativePath/>
      </parent>
      <artifactId>app</artifactId>
      <repositories><repository><id>central</id><url>URL/maven</url></repository></repositories>
    </project>
"""
BUILD_GRADLE = """
    repositories { maven { url = 'URL/maven' } }
    configurations { wanted }
    dependencies { wanted 'com.example:greeting:1.2.3@pom' }
    println configurations.wanted.singleFile.name
"""
APT = (
    "-o Dir::Etc::SourceList=$PWD/sources.list -o Dir::Etc::SourceParts=/nonexistent"
    " -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/cache -o APT::Sandbox::User=root"
)
FETCH = "console.log(await (await fetch('URL/bucket/hello')).text())"
SEARCH_CONDA = "search --override-channels --channel URL/conda greeting | grep -o 1.2.3"
CONDARC = (".condarc", "ssl_verify: CA_FILE\n")

CLIENTS = {
    "curl": Client("curl -fsS URL/bucket/hello", trust_variable="CURL_CA_BUNDLE", source="system"),
    "wget": Client(
        "wget -qO- URL/bucket/hello",
        trust_file=(".wgetrc", "ca_certificate = CA_FILE\n"),
        source="system",
    ),
    "git": Client(
        "git ls-remote URL/repo.git",
        prints="refs/heads/main",
        trust_file=(".gitconfig", "[http]\n\tsslCAInfo = CA_FILE\n"),
    ),
    "apt": Client(
        f"apt-get {APT} update --error-on=any >&2 && apt-cache {APT} show greeting",
        prints="1.2.3",
        trust_variable="APT_CONFIG=apt.conf",
        trust_file=("apt.conf", 'Acquire::https::CaInfo "CA_FILE";\n'),
        files={"sources.list": "deb [trusted=yes] URL/apt ./\n", "lists/partial/.keep": ""},
        source="system",
    ),
    "npm": Client(
        "npm view --no-update-notifier --fetch-retries 0 --registry URL/npm greeting version",
        prints="1.2.3",
        trust_file=(".npmrc", "cafile=CA_FILE\n"),
        source="system",
    ),
    "cargo": Client(
        "cargo fetch && grep -A1 'name = .greeting' Cargo.lock",
        prints="1.2.3",
        trust_file=(".cargo/config.toml", '[http]\ncainfo = "CA_FILE"\n'),
        files={
            "Cargo.toml": """
                package = { name = "app", edition = "2021" }
                dependencies.greeting = { version = "1", registry-index = "sparse+URL/cargo/" }
            """,
            "src/lib.rs": "",
        },
        source="system",
    ),
    "pip": Client(
        "pip download --disable-pip-version-check --retries 0 -qi URL/simple greeting && ls *.whl",
        prints="1.2.3",
        trust_file=(".config/pip/pip.conf", "[global]\ncert = CA_FILE\n"),
    ),
    "urllib": Client(
        python("from urllib.request import *; print(urlopen('URL/bucket/hello').read())"),
        trust_variable="SSL_CERT_FILE",
    ),
    "requests": Client(
        python("import requests; print(requests.get('URL/bucket/hello').text)"),
        trust_variable="REQUESTS_CA_BUNDLE",
    ),
    "openai": Client(
        "OPENAI_API_KEY=test OPENAI_BASE_URL=URL/v1 "
        + python("import openai; print(openai.OpenAI(max_retries=0).models.list().data[0].id)"),
        trust_variable="SSL_CERT_FILE",
    ),
    "boto3": Client(
        "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_EC2_METADATA_DISABLED=true"
        " AWS_MAX_ATTEMPTS=1 "
        + python(
            "import boto3; s3 = boto3.client('s3', endpoint_url='URL');"
            " print(s3.get_object(Bucket='bucket', Key='hello')['Body'].read())"
        ),
        trust_file=(".aws/config", "[default]\nca_bundle = CA_FILE\n"),
    ),
    "gh": Client(
        "GH_TOKEN=test GH_NO_UPDATE_NOTIFIER=1 DO_NOT_TRACK=1 gh api URL/bucket/hello",
        trust_variable="SSL_CERT_FILE",
    ),
    "tofu": Client(
        "export CHECKPOINT_DISABLE=1 TF_HTTP_RETRY_MAX=0; tofu init >&2 && tofu output",
        trust_variable="SSL_CERT_FILE",
        files={"main.tf": 'terraform {\n backend "http" { address = "URL/state" }\n}\n'},
    ),
    "kubectl": Client(
        "kubectl --server URL --token test get --raw /bucket/hello", trust_variable="SSL_CERT_FILE"
    ),
    "micromamba": Client(
        f"MAMBA_ROOT_PREFIX=$PWD/root micromamba {SEARCH_CONDA}",
        prints="1.2.3",
        trust_file=CONDARC,
        source="system",
    ),
    "java": Client(
        "java Modern.java URL/bucket/hello",
        trust_variable=f"JAVA_TOOL_OPTIONS={JAVA_STORE}",
        files=JAVA_FILES,
        source="system",
    ),
    "java-25": Client(
        "java Classic.java URL/bucket/hello",
        trust_variable=f"JDK_JAVA_OPTIONS={JAVA_STORE}",
        files=JAVA_FILES,
        source="slow",
    ),
    "mvn": Client(
        "mvn --batch-mode -Dmaven.repo.local=repository validate >&2"
        " && find repository -name '*.pom'",
        prints="greeting-1.2.3.pom",
        trust_variable=f"MAVEN_OPTS={JAVA_STORE}",
        files={"pom.xml": POM},
        source="system",
    ),
    "gradle": Client(
        "GRADLE_USER_HOME=$PWD/home gradle --quiet --no-daemon help | grep greeting",
        prints="greeting-1.2.3.pom",
        trust_variable=f"JAVA_TOOL_OPTIONS={JAVA_STORE}",
        files={"build.gradle": BUILD_GRADLE, "settings.gradle": ""},
        source="slow",
    ),
    "conda": Client(
        f"CONDA_PKGS_DIRS=$PWD/pkgs CONDA_REMOTE_MAX_RETRIES=0 conda {SEARCH_CONDA}",
        prints="1.2.3",
        trust_file=CONDARC,
        source="slow",
    ),
    "mamba": Client(
        f"CONDA_PKGS_DIRS=$PWD/pkgs MAMBA_ROOT_PREFIX=$PWD/root mamba {SEARCH_CONDA}",
        prints="1.2.3",
        trust_variable="MAMBA_SSL_VERIFY",
        source="slow",
    ),
    "deno": Client(
        f'DENO_NO_UPDATE_CHECK=1 deno eval "{FETCH}"', trust_variable="DENO_CERT", source="slow"
    ),
    "node": Client(
        f'node --input-type=module -e "{FETCH}"',
        trust_variable="NODE_EXTRA_CA_CERTS",
        source="slow",
    ),
    "uv": Client(
        "echo greeting | uv pip compile --no-header --index-url URL/simple -",
        prints="1.2.3",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
    "go": Client(
        "GOPROXY=URL/go GOSUMDB=off GOFLAGS=-modcacherw go list -m example.com/greeting@v1.2.3",
        prints="1.2.3",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
    "ruby": Client(
        "ruby -ropen-uri -e \"puts URI.open('URL/bucket/hello').read\"",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
    "helm": Client(
        "helm repo add test URL/charts >&2 && helm search repo greeting",
        prints="1.2.3",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
    "rclone": Client(
        "rclone copyurl --retries 1 --stdout URL/bucket/hello",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
    "aria2": Client(
        "aria2c --async-dns=false --max-tries 1 URL/bucket/hello >&2 && cat hello",
        trust_variable="SSL_CERT_FILE",
        source="slow",
    ),
}
