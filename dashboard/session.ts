import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import { callApi, type ApiResponse } from './api.js';
import { useResource } from './use-resource.js';

export type Session = ApiResponse<'GET session'>;
export type Permissions = Session['permissions'];

export const SessionContext = createContext<Session | undefined>(undefined);

/** For omitting controls only: the server checks every request. */
export const usePermissions = (): Permissions => useContext(SessionContext)!.permissions;

export function useSetup(): ApiResponse<'GET setup'> | undefined {
  return useResource(['setup'], (signal) => callApi('GET setup', {}, { signal }), { ignoresChanges: true }).data;
}
