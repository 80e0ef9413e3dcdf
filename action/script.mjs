import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

/** Runs a script of this folder, whose failure fails the step. */
export function runScript(name) {
  const script = fileURLToPath(new URL(name, import.meta.url));
  const { status, error } = spawnSync("bash", [script], { stdio: "inherit" });
  if (error) {
    console.log(`::error::cannot run bash: ${error.message}`);
  }
  process.exitCode = status ?? 1;
}
