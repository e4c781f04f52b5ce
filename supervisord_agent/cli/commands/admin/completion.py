import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print the script that completes commands and job ids.

    \b
      eval "$(sva completion bash)"     in ~/.bashrc
      eval "$(sva completion zsh)"      in ~/.zshrc, after compinit
      sva completion fish | source      in ~/.config/fish/config.fish
    """
    from click.shell_completion import shell_complete

    return shell_complete(ctx.find_root().command, {}, "sva", "_SVA_COMPLETE", f"{shell}_source")
