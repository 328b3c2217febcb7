const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  { files: ['tests/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
];
