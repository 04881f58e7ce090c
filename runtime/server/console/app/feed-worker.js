// The shared worker that holds a browser's connection. There is one for each session and tenant, named by their headers.
import { Connection } from "./connection.js";

const connection = new Connection(JSON.parse(self.name));
addEventListener("connect", (event) => connection.add(/** @type {MessageEvent} */ (event).ports[0]));
