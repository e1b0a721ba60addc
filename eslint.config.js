import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig(globalIgnores(["*/", "!plantflow/"]), js.configs.recommended, {
  files: ["plantflow/**/*.js"],
  languageOptions: { sourceType: "script", globals: globals.browser },
});
