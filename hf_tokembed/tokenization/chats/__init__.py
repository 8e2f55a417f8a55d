"""Chats: messages become one text through the chat template, and each turn a span of characters over it."""
