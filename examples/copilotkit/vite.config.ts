import { defineConfig } from "vite";

export default defineConfig({
  // The hub allows one origin, so a page that moved to another port would be refused.
  server: { port: 5173, strictPort: true },
  preview: { port: 5173, strictPort: true },
  build: {
    chunkSizeWarningLimit: 4000,
    // CopilotKit's dependencies are full of "use client", which means nothing to a page with no server.
    rolldownOptions: { onwarn: (warning, warn) => warning.code === "MODULE_LEVEL_DIRECTIVE" || warn(warning) },
  },
});
