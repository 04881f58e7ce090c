import { defineConfig } from "vite";

export default defineConfig({
  // The hub allows one origin, so a page that moved to another port would be refused.
  server: { port: 5173, strictPort: true },
  preview: { port: 5173, strictPort: true },
  // @runbus/browser is linked from this checkout, where it has copies of these for its own tests.
  resolve: { dedupe: ["react", "@ag-ui/client", "@assistant-ui/react", "@assistant-ui/react-ag-ui"] },
  build: {
    chunkSizeWarningLimit: 2000,
    // "use client" means nothing to a page with no server.
    rolldownOptions: { onwarn: (warning, warn) => warning.code === "MODULE_LEVEL_DIRECTIVE" || warn(warning) },
  },
});
