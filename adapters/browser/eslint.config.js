import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/dist"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  {
    files: ["tests/**/*.mjs"],
    // Parts of the tests run in the page, where tests/app defines `app`.
    languageOptions: { globals: { ...globals.node, ...globals.browser, app: "readonly" } },
  },
];
