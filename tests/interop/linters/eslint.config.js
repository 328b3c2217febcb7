const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  { files: ['dashboard/**'], languageOptions: { globals: globals.browser } },
  { files: ['tests/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
];
