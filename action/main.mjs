import { runScript } from "./script.mjs";

runScript("start");
