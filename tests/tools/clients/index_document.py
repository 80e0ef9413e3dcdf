"""Indexes one document under an id that the server chooses, and prints how many there are."""

import os

from opensearchpy import OpenSearch

search = OpenSearch(os.environ["OPENSEARCH_URL"], max_retries=0, timeout=100)
search.index(index="documents", body={"text": "hello"}, params={"refresh": "true"})
print(search.count(index="documents")["count"])
