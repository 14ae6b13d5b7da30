/** False if the change must still apply to a counted event that has finished since the dry run. */
export function dependsOnStatus(action: string, { status, error }: { status?: unknown; error?: unknown }): boolean {
  return (action !== 'erase' && action !== 'backfill') || status !== undefined || error !== undefined;
}
