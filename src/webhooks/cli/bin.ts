#!/usr/bin/env node
import { runCli } from './program.js';

// A reader such as `head` closes the pipe when it has read enough.
process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? 0 : 1));
void runCli(process.argv.slice(2), process).then((code) => (process.exitCode = code));
