export const SETTINGS = 'webhook-inbox:settings';
