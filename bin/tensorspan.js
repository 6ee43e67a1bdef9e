#!/usr/bin/env node
// npm checks the `bin` target before it runs the build, so the target cannot be a generated file.
import "../pkg/cli.js";
