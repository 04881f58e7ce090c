import { createRoot } from "react-dom/client";
import { App } from "./App";
import "@copilotkit/react-core/v2/styles.css";
import "./style.css";

createRoot(document.getElementById("root") as HTMLElement).render(<App />);
