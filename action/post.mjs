import { runScript } from "./script.mjs";

runScript("stop");
