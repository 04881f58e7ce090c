import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [{ ignores: ["generated", ".venv"] }, js.configs.recommended, ...typescript.configs.strict];
