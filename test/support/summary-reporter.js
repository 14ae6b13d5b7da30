import { areOrmsInstalled, MISSING_ORMS } from '../adapters/installed.js';
import { chooseBackends } from './backends.js';

/** Prints the omitted back ends and ORMs, and one line of totals. */
export default class SummaryReporter {
  onRunComplete(_contexts, { numPassedTests, numFailedTests, numRuntimeErrorTestSuites }) {
    for (const line of chooseBackends().omitted) console.log(`Left out ${line}`);
    if (!areOrmsInstalled) console.log(`Left out ${MISSING_ORMS}`);
    console.log(`${numPassedTests} passed, ${numFailedTests + numRuntimeErrorTestSuites} failed`);
  }
}
