// twin.py's work, with Node's fetch.
import { readFileSync, writeFileSync } from "node:fs";

async function perform([id, method, url, upload, chunked, , warmUp]) {
  const signal = AbortSignal.timeout(60_000);
  let status = 0;
  try {
    if (warmUp !== "-") await (await fetch(warmUp, { signal })).arrayBuffer();
    let body = upload === "-" ? undefined : readFileSync(upload);
    if (chunked !== "-") body = new Blob([body]).stream();
    const response = await fetch(url, { method, body, signal, duplex: "half" });
    status = response.status;
    writeFileSync(id, Buffer.from(await response.arrayBuffer()));
    console.log(id, `${status}`, "-");
  } catch (error) {
    console.log(id, `${status}`, error.name);
  }
}

const lines = readFileSync("jobs", "utf8").trim().split("\n");
await Promise.all(lines.map((line) => perform(line.split(" "))));
process.stdout.write("", () => process.exit());
