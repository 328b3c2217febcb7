// Drives one page of headless Chromium for `muster_harness::Browser`.
//
// Each line of input is a JSON list: the name of a method of Playwright's `Page`, and its arguments. Each is answered
// with a line of JSON. The browser closes when the input ends.
const readline = require('node:readline');
const { chromium } = require('playwright-core');

async function main(executablePath, timeout) {
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.setDefaultTimeout(Number(timeout));
  const errors = [];
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
  page.on('pageerror', (error) => errors.push(String(error)));

  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [method, ...args] = JSON.parse(line);
    try {
      const value = method === 'takeErrors' ? errors.splice(0) : await page[method](...args);
      console.log(JSON.stringify({ value }));
    } catch (error) {
      const text = await page.innerText('body').catch(String);
      console.log(JSON.stringify({ error: `${error.message}\nThe page ${page.url()} reads:\n${text}\n${errors}` }));
    }
  }
  await browser.close();
}

main(...process.argv.slice(2));
