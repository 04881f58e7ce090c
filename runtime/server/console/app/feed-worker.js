// The shared worker that holds a browser's connection. There is one for each session, named by its key.
import { Connection } from "./connection.js";

const connection = new Connection(self.name);
addEventListener("connect", (event) => connection.add(/** @type {MessageEvent} */ (event).ports[0]));
