// Starts `mgc lsp`, which does all the work.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("mountainGoat").get("command");
  const files = { documentSelector: [{ language: "mountain-goat" }] };
  client = new LanguageClient("mountainGoat", "Mountain Goat", { command, args: ["lsp"] }, files);
  return client.start();
};

exports.deactivate = () => client?.stop();
